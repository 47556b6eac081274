  ! Makes a loss's evaluating procedures from its formula. The includer defines:
  !   FORMULAS       the file that holds the formula
  !   LOSS           the loss's name
  !   FORMULA        the call, which takes p, y and the loss `own`, and fills OUTPUTS
  ! and where it needs them:
  !   FIRST_STAGE    a function of p and y that FORMULA gets as `staged`. Two short loops run up
  !                  to twice as fast as one whose operations all wait for each other.
  !   STAGED_IF      when FORMULA needs that; by default, always
  !   EASY_IF        whether a block allows a shorter formula; FORMULA then gets `easy` as true
  !   LEAVES_LOGARITHM  if FORMULA, given `odds`, leaves log1p(odds) out of its loss
  !   SOFTMAX        whether to use softmax.inc instead

#define OUTPUTS loss, slope, curvature
#ifndef STAGED_IF
#define STAGED_IF .true.
#endif

  subroutine LOSS/**/_evaluate(this, predicted, expected, value, slope, curvature)
    class(LOSS/**/_loss_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    type(LOSS/**/_loss_type) :: own

    own = this
    call own%evaluate_block(size(predicted), size(predicted), predicted, expected, 1.0_real64, &
                            value, slope, curvature)
  end subroutine LOSS/**/_evaluate

  subroutine LOSS/**/_block32(this, n, width, predicted, expected, scale, value, slope, curvature)
    integer, parameter :: wp = real32
#include "block.inc"
  end subroutine LOSS/**/_block32

  subroutine LOSS/**/_block64(this, n, width, predicted, expected, scale, value, slope, curvature)
    integer, parameter :: wp = real64
#include "block.inc"
  end subroutine LOSS/**/_block64

  subroutine LOSS/**/_sum32(this, n, predicted, expected, scale, total, slope)
    integer, parameter :: wp = real32
#include "sum.inc"
  end subroutine LOSS/**/_sum32

  subroutine LOSS/**/_sum64(this, n, predicted, expected, scale, total, slope)
    integer, parameter :: wp = real64
#include "sum.inc"
  end subroutine LOSS/**/_sum64
#undef LEAVES_LOGARITHM
#undef SOFTMAX
#undef FIRST_STAGE
#undef STAGED_IF
#undef LOSS
#undef FORMULA
#undef EASY_IF
