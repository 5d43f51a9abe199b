import Tfe.Functions

/-!
# Sums and maxima over `0, …, count - 1`

Indices are integers, because specs subtract them and read them from tensors.
-/

namespace Tfe

variable {ℝ : Type} [Reals ℝ]

/-- `0, …, count - 1` -/
def indices (count : ℤ) : List ℤ := (List.range count.toNat).map Int.ofNat

def sum (count : ℤ) (f : ℤ → ℝ) : ℝ := ((indices count).map f).sum

/-- Meant for a positive count. -/
def maxOf (count : ℤ) (f : ℤ → ℝ) : ℝ := ((indices count).map f).foldl max (f 0)

scoped macro:lead "∑ " k:ident " < " count:term:51 ", " body:term : term => `(sum $count fun $k => $body)

scoped macro:lead "⨆ " k:ident " < " count:term:51 ", " body:term : term => `(maxOf $count fun $k => $body)

/-- Whether some index has the property. -/
scoped macro:lead "⋁ " k:ident " < " count:term:51 ", " body:term : term => `(∃ $k:ident ∈ indices $count, $body)

theorem sum_zero (f : ℤ → ℝ) : (∑ k < 0, f k) = 0 := rfl

theorem sum_two (f : ℤ → ℝ) : (∑ k < 2, f k) = f 0 + f 1 := by
  show f 0 + (f 1 + 0) = f 0 + f 1
  grind

end Tfe
