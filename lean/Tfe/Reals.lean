/-!
# The reals, as a class

Core Lean has no real numbers. A spec is stated for any type with the operations and laws below, all of which hold
of the reals, so nothing is postulated.
-/

namespace Tfe

open Lean.Grind Std

/-- An ordered field with the functions that kernels compute. -/
class Reals (ℝ : Type) extends Field ℝ, LE ℝ, LT ℝ, IsLinearOrder ℝ, LawfulOrderLT ℝ, OrderedRing ℝ where
  decidableLE : DecidableLE ℝ
  exp : ℝ → ℝ
  log : ℝ → ℝ
  sqrt : ℝ → ℝ
  erf : ℝ → ℝ
  π : ℝ
  exp_add (a b : ℝ) : exp (a + b) = exp a * exp b
  add_one_le_exp (a : ℝ) : a + 1 ≤ exp a
  exp_log {a : ℝ} : 0 < a → exp (log a) = a
  sqrt_nonneg {a : ℝ} : 0 ≤ a → 0 ≤ sqrt a
  sqrt_mul_self {a : ℝ} : 0 ≤ a → sqrt a * sqrt a = a
  erf_neg (a : ℝ) : erf (-a) = -erf a
  π_pos : 0 < π

export Reals (exp log sqrt erf π)

scoped notation "ℤ" => Int

attribute [scoped instance] Semiring.natCast Ring.intCast

variable {ℝ : Type} [Reals ℝ]

scoped instance : DecidableLE ℝ := Reals.decidableLE

scoped instance : DecidableLT ℝ := fun a b => decidable_of_iff (¬b ≤ a) (by grind)

scoped instance : DecidableEq ℝ := fun a b => decidable_of_iff (a ≤ b ∧ b ≤ a) (by grind)

/-- A decimal literal such as `0.044715` is that exact fraction. -/
scoped instance : OfScientific ℝ where
  ofScientific digits negative exponent :=
    if negative then (digits : ℝ) / 10 ^ exponent else (digits : ℝ) * 10 ^ exponent

end Tfe
