import Tfe.Reals

/-! # The functions that need no law of their own -/

namespace Tfe

variable {ℝ : Type} [Reals ℝ]

scoped instance : Max ℝ := maxOfLe

scoped instance : Min ℝ := minOfLe

def abs (x : ℝ) : ℝ := max x (-x)

def sigmoid (x : ℝ) : ℝ := 1 / (1 + exp (-x))

def tanh (x : ℝ) : ℝ := (exp x - exp (-x)) / (exp x + exp (-x))

end Tfe
