module athena_py__deviance_losses
  !! Half deviances on the log link; deviance.inc holds their formulas.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__formula, only: non_negative, not_a_number, positive, real_value, &
    through_evaluate, traits_type
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private

  type, public, extends(base_loss_type) :: poisson_loss_type
  contains
    procedure :: evaluate => poisson_evaluate, traits => poisson_traits
    procedure :: evaluate_block32 => poisson_block32, evaluate_block64 => poisson_block64
    procedure :: sum_block32 => poisson_sum32, sum_block64 => poisson_sum64
  end type poisson_loss_type
  interface poisson_loss_type
    module procedure new_poisson
  end interface poisson_loss_type

  type, public, extends(base_loss_type) :: gamma_loss_type
  contains
    procedure :: evaluate => gamma_evaluate, traits => gamma_traits
    procedure :: evaluate_block32 => gamma_block32, evaluate_block64 => gamma_block64
    procedure :: sum_block32 => gamma_sum32, sum_block64 => gamma_sum64
  end type gamma_loss_type
  interface gamma_loss_type
    module procedure new_gamma
  end interface gamma_loss_type

  type, public, extends(base_loss_type) :: tweedie_loss_type
    real(real64) :: power = 1.5_real64
  contains
    procedure :: evaluate => tweedie_evaluate, traits => tweedie_traits
    procedure :: evaluate_block32 => tweedie_block32, evaluate_block64 => tweedie_block64
    procedure :: sum_block32 => tweedie_sum32, sum_block64 => tweedie_sum64
  end type tweedie_loss_type
  interface tweedie_loss_type
    module procedure new_tweedie
  end interface tweedie_loss_type

contains

#define FORMULAS "deviance.inc"

  pure type(poisson_loss_type) function new_poisson() result(loss)
    loss%name = "poisson"
  end function new_poisson

  pure type(traits_type) function poisson_traits(this) result(traits)
    class(poisson_loss_type), intent(in) :: this

    traits = traits_type(expected_domain=non_negative, costly=.true.)
  end function poisson_traits

#define LOSS poisson
#define FIRST_STAGE p - ln_or_0(y)
#define FORMULA poisson(staged, y, OUTPUTS)
#include "procedures.inc"

  pure type(gamma_loss_type) function new_gamma() result(loss)
    loss%name = "gamma"
  end function new_gamma

  pure type(traits_type) function gamma_traits(this) result(traits)
    class(gamma_loss_type), intent(in) :: this

    traits = traits_type(expected_domain=positive, costly=.true.)
  end function gamma_traits

#define LOSS gamma
#define EASY_IF all_moderate(predicted, expected)
#define FIRST_STAGE p - merge(ln(y), ln_or_0(y), easy)
#define FORMULA gamma_deviance(staged, easy, OUTPUTS)
#include "procedures.inc"

  pure type(tweedie_loss_type) function new_tweedie(power) result(loss)
    class(*), intent(in), optional :: power

    loss%name = "tweedie"
    if (present(power)) loss%power = real_value(power)
  end function new_tweedie

  pure type(traits_type) function tweedie_traits(this) result(traits)
    class(tweedie_loss_type), intent(in) :: this

    traits%costly = .true.
    traits%valid = (this%power <= 0 .or. this%power >= 1) .and. abs(this%power) <= huge(1.0_real64)
    if (this%power >= 1) traits%expected_domain = merge(non_negative, positive, this%power < 2)
  end function tweedie_traits

#define LOSS tweedie
#define FORMULA tweedie(p, y, real(2 - own%power, wp), real(1 - own%power, wp), OUTPUTS)
#include "procedures.inc"

end module athena_py__deviance_losses
