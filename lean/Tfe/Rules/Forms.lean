import Tfe.Rules.Bounds
import Tfe.Rules.Effects
import Tfe.Rules.Indices

/-!
# What a proof's formulas are written with

`Steps` puts a form's body in its place. So a formula is just what Lean makes of the usual notation, and its instances
are found once, here.
-/

namespace Tfe.Forms

noncomputable section

variable {ℝ : Type} [Reals ℝ] {α : Type}

def int (n : Nat) : ℤ := OfNat.ofNat n
def int.add (a b : ℤ) := a + b
def int.sub (a b : ℤ) := a - b
def int.mul (a b : ℤ) := a * b
def int.div (a b : ℤ) := a / b
def int.mod (a b : ℤ) := a % b
def int.neg (a : ℤ) := -a
def int.min (a b : ℤ) := Min.min a b
def int.max (a b : ℤ) := Max.max a b
def int.ite (P : Prop) [Decidable P] (a b : ℤ) := if P then a else b
def int.lt (a b : ℤ) := a < b
def int.le (a b : ℤ) := a ≤ b
def int.eq (a b : ℤ) := a = b

def real (n : Nat) : ℝ := OfNat.ofNat n
def real.decimal (digits exponent : Nat) : ℝ := OfScientific.ofScientific digits true exponent
def real.cast (n : ℤ) : ℝ := Int.cast n
def real.add (a b : ℝ) := a + b
def real.sub (a b : ℝ) := a - b
def real.mul (a b : ℝ) := a * b
def real.div (a b : ℝ) := a / b
def real.neg (a : ℝ) := -a
def real.inv (a : ℝ) := a⁻¹
def real.min (a b : ℝ) := Min.min a b
def real.max (a b : ℝ) := Max.max a b
def real.ite (P : Prop) [Decidable P] (a b : ℝ) := if P then a else b
def real.lt (a b : ℝ) := a < b
def real.le (a b : ℝ) := a ≤ b
def real.eq (a b : ℝ) := a = b

def type := Type
def implies (P Q : Prop) := P → Q
def sequence (α : Type) := ℤ → α
def always (P : ℤ → Prop) := ∀ n, P n
def nil : Index := []
def cons (head : ℤ) (tail : Index) : Index := head :: tail

def start (launch : Launch ℝ) (program : Index) : Place ℝ := ⟨launch, program, []⟩
def holds (place : Place ℝ) (a : Expr ℝ) (lane : Index) (value : Val ℝ) := a.eval place lane = value

def is_input (launch : Launch ℝ) (tensor : Nat) (size : ℤ) (element : ℤ → Val ℝ) :=
  launch.tensors[tensor]? = some (.input size element)

def is_output (launch : Launch ℝ) (tensor : Nat) (shape : List ℤ) (spec : Index → ℝ) :=
  launch.tensors[tensor]? = some (.output shape spec)

end

end Tfe.Forms
