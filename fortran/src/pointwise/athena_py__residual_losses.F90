module athena_py__residual_losses
  !! Losses of predicted - expected alone; residual.inc holds their formulas.
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use athena_py__base_loss, only: base_loss_type
  use athena_py__formula, only: is_positive, not_a_number, real_value, through_evaluate, &
    traits_type
  use athena_py__vectors, only: vector_bits
  implicit none (type, external)
  private

  type, public, extends(base_loss_type) :: huber_loss_type
    real(real64) :: gamma = 1
  contains
    procedure :: evaluate => huber_evaluate, traits => huber_traits
    procedure :: evaluate_block32 => huber_block32, evaluate_block64 => huber_block64
    procedure :: sum_block32 => huber_sum32, sum_block64 => huber_sum64
  end type huber_loss_type
  interface huber_loss_type
    module procedure new_huber
  end interface huber_loss_type

  type, public, extends(base_loss_type) :: mse_loss_type
  contains
    procedure :: evaluate => mse_evaluate
    procedure :: evaluate_block32 => mse_block32, evaluate_block64 => mse_block64
    procedure :: sum_block32 => mse_sum32, sum_block64 => mse_sum64
  end type mse_loss_type
  interface mse_loss_type
    module procedure new_mse
  end interface mse_loss_type

  type, public, extends(base_loss_type) :: mae_loss_type
  contains
    procedure :: evaluate => mae_evaluate
    procedure :: evaluate_block32 => mae_block32, evaluate_block64 => mae_block64
    procedure :: sum_block32 => mae_sum32, sum_block64 => mae_sum64
  end type mae_loss_type
  interface mae_loss_type
    module procedure new_mae
  end interface mae_loss_type

  type, public, extends(base_loss_type) :: smooth_l1_loss_type
    real(real64) :: beta = 1
  contains
    procedure :: evaluate => smooth_l1_evaluate, traits => smooth_l1_traits
    procedure :: evaluate_block32 => smooth_l1_block32, evaluate_block64 => smooth_l1_block64
    procedure :: sum_block32 => smooth_l1_sum32, sum_block64 => smooth_l1_sum64
  end type smooth_l1_loss_type
  interface smooth_l1_loss_type
    module procedure new_smooth_l1
  end interface smooth_l1_loss_type

  type, public, extends(base_loss_type) :: pseudo_huber_loss_type
    real(real64) :: gamma = 1
  contains
    procedure :: evaluate => pseudo_huber_evaluate, traits => pseudo_huber_traits
    procedure :: evaluate_block32 => pseudo_huber_block32, evaluate_block64 => pseudo_huber_block64
    procedure :: sum_block32 => pseudo_huber_sum32, sum_block64 => pseudo_huber_sum64
  end type pseudo_huber_loss_type
  interface pseudo_huber_loss_type
    module procedure new_pseudo_huber
  end interface pseudo_huber_loss_type

  type, public, extends(base_loss_type) :: log_cosh_loss_type
  contains
    procedure :: evaluate => log_cosh_evaluate, traits => log_cosh_traits
    procedure :: evaluate_block32 => log_cosh_block32, evaluate_block64 => log_cosh_block64
    procedure :: sum_block32 => log_cosh_sum32, sum_block64 => log_cosh_sum64
  end type log_cosh_loss_type
  interface log_cosh_loss_type
    module procedure new_log_cosh
  end interface log_cosh_loss_type

  type, public, extends(base_loss_type) :: cauchy_loss_type
    real(real64) :: gamma = 2.385_real64
  contains
    procedure :: evaluate => cauchy_evaluate, traits => cauchy_traits
    procedure :: evaluate_block32 => cauchy_block32, evaluate_block64 => cauchy_block64
    procedure :: sum_block32 => cauchy_sum32, sum_block64 => cauchy_sum64
  end type cauchy_loss_type
  interface cauchy_loss_type
    module procedure new_cauchy
  end interface cauchy_loss_type

  type, public, extends(base_loss_type) :: tukey_loss_type
    real(real64) :: gamma = 4.685_real64
  contains
    procedure :: evaluate => tukey_evaluate, traits => tukey_traits
    procedure :: evaluate_block32 => tukey_block32, evaluate_block64 => tukey_block64
    procedure :: sum_block32 => tukey_sum32, sum_block64 => tukey_sum64
  end type tukey_loss_type
  interface tukey_loss_type
    module procedure new_tukey
  end interface tukey_loss_type

  type, public, extends(base_loss_type) :: quantile_loss_type
    real(real64) :: quantile = 0.5_real64
  contains
    procedure :: evaluate => quantile_evaluate, traits => quantile_traits
    procedure :: evaluate_block32 => quantile_block32, evaluate_block64 => quantile_block64
    procedure :: sum_block32 => quantile_sum32, sum_block64 => quantile_sum64
  end type quantile_loss_type
  interface quantile_loss_type
    module procedure new_quantile
  end interface quantile_loss_type

contains

#define FORMULAS "residual.inc"

  pure type(huber_loss_type) function new_huber(gamma) result(loss)
    class(*), intent(in), optional :: gamma

    loss%name = "huber"
    if (present(gamma)) loss%gamma = real_value(gamma)
  end function new_huber

  pure type(traits_type) function huber_traits(this) result(traits)
    class(huber_loss_type), intent(in) :: this

    traits%valid = is_positive(this%gamma)
  end function huber_traits

#define LOSS huber
#define FORMULA huber(p - y, narrow(own%gamma), 1.0_wp, OUTPUTS)
#include "procedures.inc"

  pure type(mse_loss_type) function new_mse() result(loss)
    loss%name = "mse"
  end function new_mse

#define LOSS mse
#define FORMULA mse(p - y, OUTPUTS)
#include "procedures.inc"

  pure type(mae_loss_type) function new_mae() result(loss)
    loss%name = "mae"
  end function new_mae

#define LOSS mae
#define FORMULA two_slopes(p - y, -1.0_wp, 1.0_wp, OUTPUTS)
#include "procedures.inc"

  pure type(smooth_l1_loss_type) function new_smooth_l1(beta) result(loss)
    class(*), intent(in), optional :: beta

    loss%name = "smooth_l1"
    if (present(beta)) loss%beta = real_value(beta)
  end function new_smooth_l1

  pure type(traits_type) function smooth_l1_traits(this) result(traits)
    class(smooth_l1_loss_type), intent(in) :: this

    traits%valid = is_positive(this%beta)
  end function smooth_l1_traits

#define LOSS smooth_l1
#define FORMULA huber(p - y, narrow(own%beta), 1 / narrow(own%beta), OUTPUTS)
#include "procedures.inc"

  pure type(pseudo_huber_loss_type) function new_pseudo_huber(gamma) result(loss)
    class(*), intent(in), optional :: gamma

    loss%name = "pseudo_huber"
    if (present(gamma)) loss%gamma = real_value(gamma)
  end function new_pseudo_huber

  pure type(traits_type) function pseudo_huber_traits(this) result(traits)
    class(pseudo_huber_loss_type), intent(in) :: this

    traits = traits_type(valid=is_positive(this%gamma), costly=.true.)
  end function pseudo_huber_traits

#define LOSS pseudo_huber
#define FORMULA pseudo_huber(p - y, narrow(own%gamma), OUTPUTS)
#include "procedures.inc"

  pure type(log_cosh_loss_type) function new_log_cosh() result(loss)
    loss%name = "log_cosh"
  end function new_log_cosh

  pure type(traits_type) function log_cosh_traits(this) result(traits)
    class(log_cosh_loss_type), intent(in) :: this

    traits%costly = .true.
  end function log_cosh_traits

#define LOSS log_cosh
#define FIRST_STAGE near_expm1(curved_part(p - y))
#define FORMULA log_cosh(staged, p - y, OUTPUTS)
#include "procedures.inc"

  pure type(cauchy_loss_type) function new_cauchy(gamma) result(loss)
    class(*), intent(in), optional :: gamma

    loss%name = "cauchy"
    if (present(gamma)) loss%gamma = real_value(gamma)
  end function new_cauchy

  pure type(traits_type) function cauchy_traits(this) result(traits)
    class(cauchy_loss_type), intent(in) :: this

    traits = traits_type(valid=is_positive(this%gamma), costly=.true.)
  end function cauchy_traits

#define LOSS cauchy
#define FORMULA cauchy(p - y, narrow(own%gamma), OUTPUTS)
#include "procedures.inc"

  pure type(tukey_loss_type) function new_tukey(gamma) result(loss)
    class(*), intent(in), optional :: gamma

    loss%name = "tukey"
    if (present(gamma)) loss%gamma = real_value(gamma)
  end function new_tukey

  pure type(traits_type) function tukey_traits(this) result(traits)
    class(tukey_loss_type), intent(in) :: this

    traits%valid = is_positive(this%gamma)
  end function tukey_traits

#define LOSS tukey
#define FORMULA tukey(p - y, narrow(own%gamma), OUTPUTS)
#include "procedures.inc"

  pure type(quantile_loss_type) function new_quantile(quantile) result(loss)
    class(*), intent(in), optional :: quantile

    loss%name = "quantile"
    if (present(quantile)) loss%quantile = real_value(quantile)
  end function new_quantile

  pure type(traits_type) function quantile_traits(this) result(traits)
    class(quantile_loss_type), intent(in) :: this

    traits%valid = this%quantile > 0 .and. this%quantile < 1
  end function quantile_traits

#define LOSS quantile
#define FORMULA two_slopes(p - y, -narrow(own%quantile), narrow(1 - own%quantile), OUTPUTS)
#include "procedures.inc"

end module athena_py__residual_losses
