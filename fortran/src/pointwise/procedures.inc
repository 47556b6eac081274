  ! Makes a loss's three evaluating procedures from its formula. The includer defines:
  !   FORMULAS       the file that holds the formula
  !   LOSS(suffix)   the loss's name, followed by the suffix
  !   FORMULA        the call, which takes p and y and fills OUTPUTS: loss, slope and curvature
  !   BEFORE_LOOP    optionally, a statement that runs once for each block

#define OUTPUTS loss, slope, curvature

  subroutine LOSS(evaluate)(this, predicted, expected, value, slope, curvature)
    class(LOSS(loss_type)), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)

    call this%evaluate_block(size(predicted), size(predicted), predicted, expected, 1.0_real64, &
                             value, slope, curvature)
  end subroutine LOSS(evaluate)

  subroutine LOSS(block32)(this, n, width, predicted, expected, scale, value, slope, curvature)
    integer, parameter :: wp = real32
#include "block.inc"
  end subroutine LOSS(block32)

  subroutine LOSS(block64)(this, n, width, predicted, expected, scale, value, slope, curvature)
    integer, parameter :: wp = real64
#include "block.inc"
  end subroutine LOSS(block64)
#undef COUPLED
#undef FIRST_STAGE
#undef LOSS
#undef FORMULA
#undef BEFORE_LOOP
