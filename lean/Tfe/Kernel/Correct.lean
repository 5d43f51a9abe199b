import Tfe.Kernel.Semantics

/-! # What it is for a kernel to be correct -/

namespace Tfe

variable {ℝ : Type} [Reals ℝ]

def Within : List ℤ → Index → Prop
  | [], [] => True
  | extent :: shape, i :: index => (0 ≤ i ∧ i < extent) ∧ Within shape index
  | _, _ => False

/-- The event writes the spec's value to this element of this output. -/
def Launch.Expects (launch : Launch ℝ) (tensor : Nat) (index : Index) (event : Event ℝ) : Prop :=
  ∃ shape spec, launch.tensors[tensor]? = some (.output shape spec) ∧ Within shape index ∧
    event = .write tensor (offsetOf shape index) (.real (spec index))

def Event.address : Event ℝ → Option (Nat × ℤ)
  | .write tensor offset _ => some (tensor, offset)
  | .fault => none

structure Correct (launch : Launch ℝ) (kernel : Stmt ℝ) : Prop where
  /-- Nothing faults, and each write is to an element of an output, with the spec's value. -/
  safe_and_right : ∀ event ∈ launch.run kernel, ∃ tensor index, launch.Expects tensor index event
  /-- No address is written twice. As only inputs are read, no order of programs or lanes changes the result. -/
  race_free : (launch.run kernel).Pairwise fun a b => a.address ≠ b.address
  /-- Every element of every output is written. -/
  complete : ∀ tensor index event, launch.Expects tensor index event → event ∈ launch.run kernel

end Tfe
