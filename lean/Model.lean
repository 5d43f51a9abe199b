import Tfe.Reals
import Model.Exp

/-!
# The real line is a model of `Reals`

So a theorem about every `Reals` is not vacuous. No kernel's proof imports this.
-/

namespace Tfe.Model

/-- The class says only that `erf` is odd and `π` positive, so any such pair will do, and the true pair is one. -/
@[instance_reducible]
noncomputable def reals (erf : Real → Real) (odd : ∀ a, erf (-a) = -erf a) (π : Real) (positive : 0 < π) :
    Reals Real where
  decidableLE _ _ := Classical.propDecidable _
  exp := exp
  log := log
  sqrt := sqrt
  erf := erf
  π := π
  exp_add := exp_add
  add_one_le_exp := add_one_le_exp
  exp_log := exp_log
  sqrt_nonneg _ := sqrt_nonneg _
  sqrt_mul_self := sqrt_mul_self
  erf_neg := odd
  π_pos := positive

theorem reals_exist : Nonempty (Reals Real) := ⟨reals id (fun _ => rfl) 1 Lean.Grind.OrderedRing.zero_lt_one⟩

/-- info: 'Tfe.Model.reals_exist' depends on axioms: [propext, Classical.choice, Quot.sound] -/
#guard_msgs in #print axioms reals_exist

end Tfe.Model
