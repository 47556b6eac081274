module athena_py__class_losses
  !! Losses for two or more classes; class.inc and softmax.inc hold their formulas.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__formula, only: any_real, not_a_number, real_value, through_evaluate, &
    traits_type, unit_interval, zero_or_one
  use athena_py__softmax32, only: softmax_cce, softmax_cce_at_labels
  use athena_py__softmax64, only: softmax_cce, softmax_cce_at_labels
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private

  real(real64), parameter, public :: no_alpha = -1  !! Both labels have weight 1

  type, public, extends(base_loss_type) :: bce_loss_type
    logical :: from_logits = .false.
  contains
    procedure :: evaluate => bce_evaluate, traits => bce_traits
    procedure :: evaluate_block32 => bce_block32, evaluate_block64 => bce_block64
    procedure :: sum_block32 => bce_sum32, sum_block64 => bce_sum64
  end type bce_loss_type
  interface bce_loss_type
    module procedure new_bce
  end interface bce_loss_type

  type, public, extends(base_loss_type) :: cce_loss_type
    logical :: from_logits = .false.
  contains
    procedure :: evaluate => cce_evaluate, traits => cce_traits
    procedure :: evaluate_block32 => cce_block32, evaluate_block64 => cce_block64
    procedure :: sum_block32 => cce_sum32, sum_block64 => cce_sum64
    procedure :: evaluate_labels32 => cce_labels32, evaluate_labels64 => cce_labels64
  end type cce_loss_type
  interface cce_loss_type
    module procedure new_cce
  end interface cce_loss_type

  type, public, extends(base_loss_type) :: nll_loss_type
  contains
    procedure :: evaluate => nll_evaluate, traits => nll_traits
    procedure :: evaluate_block32 => nll_block32, evaluate_block64 => nll_block64
    procedure :: sum_block32 => nll_sum32, sum_block64 => nll_sum64
  end type nll_loss_type
  interface nll_loss_type
    module procedure new_nll
  end interface nll_loss_type

  type, public, extends(base_loss_type) :: kl_div_loss_type
  contains
    procedure :: evaluate => kl_div_evaluate, traits => kl_div_traits
    procedure :: evaluate_block32 => kl_div_block32, evaluate_block64 => kl_div_block64
    procedure :: sum_block32 => kl_div_sum32, sum_block64 => kl_div_sum64
  end type kl_div_loss_type
  interface kl_div_loss_type
    module procedure new_kl_div
  end interface kl_div_loss_type

  type, public, extends(base_loss_type) :: hinge_loss_type
  contains
    procedure :: evaluate => hinge_evaluate, traits => hinge_traits
    procedure :: evaluate_block32 => hinge_block32, evaluate_block64 => hinge_block64
    procedure :: sum_block32 => hinge_sum32, sum_block64 => hinge_sum64
  end type hinge_loss_type
  interface hinge_loss_type
    module procedure new_hinge
  end interface hinge_loss_type

  type, public, extends(base_loss_type) :: focal_loss_type
    real(real64) :: gamma = 2
    real(real64) :: alpha = no_alpha  !! The weight of label 1; label 0 gets 1 - alpha
    logical :: from_logits = .false.
  contains
    procedure :: evaluate => focal_evaluate, traits => focal_traits
    procedure :: evaluate_block32 => focal_block32, evaluate_block64 => focal_block64
    procedure :: sum_block32 => focal_sum32, sum_block64 => focal_sum64
  end type focal_loss_type
  interface focal_loss_type
    module procedure new_focal
  end interface focal_loss_type

contains

#define FORMULAS "class.inc"

  pure type(bce_loss_type) function new_bce(from_logits, epsilon) result(loss)
    class(*), intent(in), optional :: epsilon
    logical, intent(in), optional :: from_logits

    loss%name = "bce"
    if (present(from_logits)) loss%from_logits = from_logits
    if (present(epsilon)) loss%epsilon = real_value(epsilon)
  end function new_bce

  pure type(traits_type) function bce_traits(this) result(traits)
    class(bce_loss_type), intent(in) :: this

    traits%predicted_domain = merge(any_real, unit_interval, this%from_logits)
    traits%expected_domain = unit_interval
    ! Not costly: one logarithm serves many elements.
  end function bce_traits

#define LOSS bce
#define EASY_IF .not. this%from_logits .and. all_hard(expected)
#define FIRST_STAGE decay(-abs(p))
#define STAGED_IF own%from_logits
#define FORMULA bce(staged, p, y, own%from_logits, easy, narrow(own%epsilon), OUTPUTS, odds=odds)
#define LEAVES_LOGARITHM
#include "procedures.inc"

  pure type(cce_loss_type) function new_cce(from_logits, epsilon) result(loss)
    class(*), intent(in), optional :: epsilon
    logical, intent(in), optional :: from_logits

    loss%name = "cce"
    if (present(from_logits)) loss%from_logits = from_logits
    if (present(epsilon)) loss%epsilon = real_value(epsilon)
  end function new_cce

  pure type(traits_type) function cce_traits(this) result(traits)
    class(cce_loss_type), intent(in) :: this

    traits%predicted_domain = merge(any_real, unit_interval, this%from_logits)
    traits%expected_domain = unit_interval
    traits%costly = .true.
    traits%per_sample = .true.
    traits%coupled = this%from_logits
  end function cce_traits

  subroutine cce_labels32(this, width, samples, predicted, classes, scale, done, value, slope)
    class(cce_loss_type), intent(in) :: this
    integer, intent(in) :: width, samples, classes(samples)
    real(real32), intent(in) :: predicted(width * samples), scale
    logical, intent(out) :: done
    real(real32), intent(inout) :: value(samples)
    real(real32), intent(inout), optional :: slope(width * samples)

    done = this%from_logits
    if (done) call softmax_cce_at_labels(width, samples, predicted, classes, scale, done, value, &
                                         slope)
  end subroutine cce_labels32

  subroutine cce_labels64(this, width, samples, predicted, classes, scale, done, value, slope)
    class(cce_loss_type), intent(in) :: this
    integer, intent(in) :: width, samples, classes(samples)
    real(real64), intent(in) :: predicted(width * samples), scale
    logical, intent(out) :: done
    real(real64), intent(inout) :: value(samples)
    real(real64), intent(inout), optional :: slope(width * samples)

    done = this%from_logits
    if (done) call softmax_cce_at_labels(width, samples, predicted, classes, scale, done, value, &
                                         slope)
  end subroutine cce_labels64

#define LOSS cce
#define SOFTMAX this%from_logits
#define FORMULA cce(p, y, narrow(own%epsilon), OUTPUTS)
#include "procedures.inc"

  pure type(nll_loss_type) function new_nll() result(loss)
    loss%name = "class_nll"
  end function new_nll

  pure type(traits_type) function nll_traits(this) result(traits)
    class(nll_loss_type), intent(in) :: this

    traits = traits_type(expected_domain=unit_interval, per_sample=.true.)
  end function nll_traits

#define LOSS nll
#define FORMULA nll(p, y, OUTPUTS)
#include "procedures.inc"

  pure type(kl_div_loss_type) function new_kl_div(epsilon) result(loss)
    class(*), intent(in), optional :: epsilon

    loss%name = "kl_div"
    if (present(epsilon)) loss%epsilon = real_value(epsilon)
  end function new_kl_div

  pure type(traits_type) function kl_div_traits(this) result(traits)
    class(kl_div_loss_type), intent(in) :: this

    traits%predicted_domain = unit_interval
    traits%expected_domain = unit_interval
    traits%costly = .true.
    traits%per_sample = .true.
  end function kl_div_traits

#define LOSS kl_div
#define FIRST_STAGE floored_ratio(y, p, narrow(own%epsilon))
#define FORMULA kl_div(staged, p, y, narrow(own%epsilon), OUTPUTS)
#include "procedures.inc"

  pure type(hinge_loss_type) function new_hinge() result(loss)
    loss%name = "hinge"
  end function new_hinge

  pure type(traits_type) function hinge_traits(this) result(traits)
    class(hinge_loss_type), intent(in) :: this

    traits%expected_domain = zero_or_one
  end function hinge_traits

#define LOSS hinge
#define FORMULA hinge(p, y, OUTPUTS)
#include "procedures.inc"

  pure type(focal_loss_type) function new_focal(gamma, alpha, from_logits, epsilon) result(loss)
    class(*), intent(in), optional :: gamma, alpha, epsilon
    logical, intent(in), optional :: from_logits

    loss%name = "focal"
    if (present(gamma)) loss%gamma = real_value(gamma)
    if (present(alpha)) loss%alpha = real_value(alpha)
    if (present(from_logits)) loss%from_logits = from_logits
    if (present(epsilon)) loss%epsilon = real_value(epsilon)
  end function new_focal

  pure type(traits_type) function focal_traits(this) result(traits)
    class(focal_loss_type), intent(in) :: this

    traits%valid = this%gamma >= 0 .and. this%gamma <= huge(this%gamma) &
                   .and. (this%alpha == no_alpha .or. this%alpha >= 0 .and. this%alpha <= 1)
    traits%predicted_domain = merge(any_real, unit_interval, this%from_logits)
    traits%expected_domain = unit_interval
    traits%costly = .true.
  end function focal_traits

#define LOSS focal
#define EASY_IF .not. this%from_logits .and. all_hard(expected)
#define FIRST_STAGE decay(-abs(p))
#define STAGED_IF own%from_logits
#define FORMULA focal(own, staged, p, y, easy, OUTPUTS)
#include "procedures.inc"

end module athena_py__class_losses
