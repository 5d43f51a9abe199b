import Tfe.BigOperators

/-!
# What one lane holds, and the operations on it

Floats are exact reals or ±∞. Everything else that a lane can come to hold is `unknown`: a masked lane without `other`,
a NaN, an integer that overflowed. An operation on an unknown is unknown, so such a lane may be discarded but not used.
-/

namespace Tfe

inductive Val (ℝ : Type)
  | unknown
  | bool (b : Bool)
  | int (n : ℤ)
  /-- The offset counts elements from the tensor's start. -/
  | pointer (tensor : Nat) (offset : ℤ)
  | real (x : ℝ)
  | negInf
  | posInf

inductive Comparison | lt | le | gt | ge | eq | ne

inductive Unary
  | trunci (bits : Nat) | sitofp | negf | absf | exp | log | sqrt | tanh | erf
  /-- `exp` as fp32 has it for a very negative number: 0 below the floor, which is never more than −200. -/
  | expAbove (floor : ℤ)

inductive Binary
  | addi (bits : Nat) | subi (bits : Nat) | muli (bits : Nat) | divsi | remsi | minsi | maxsi | andi | ori | xori
  | cmpi (c : Comparison) | addptr
  | addf | subf | mulf | divf | maxf | minf | cmpf (c : Comparison)

variable {ℝ : Type} [Reals ℝ]

def Comparison.Holds {α : Type} [LT α] [LE α] : Comparison → α → α → Prop
  | lt, a, b => a < b
  | le, a, b => a ≤ b
  | gt, a, b => b < a
  | ge, a, b => b ≤ a
  | eq, a, b => a = b
  | ne, a, b => ¬a = b

instance {α : Type} [LT α] [LE α] [DecidableLT α] [DecidableLE α] [DecidableEq α] (c : Comparison) (a b : α) :
    Decidable (c.Holds a b) := by
  cases c <;> unfold Comparison.Holds <;> infer_instance

namespace Val

/-- A signed machine integer. -/
def fit (bits : Nat) (n : ℤ) : Val ℝ := if -2 ^ (bits - 1) ≤ n ∧ n < 2 ^ (bits - 1) then int n else unknown

def neg : Val ℝ → Val ℝ
  | real x => real (-x)
  | negInf => posInf
  | posInf => negInf
  | _ => unknown

def add : Val ℝ → Val ℝ → Val ℝ
  | real x, real y => real (x + y)
  | negInf, real _ | real _, negInf | negInf, negInf => negInf
  | posInf, real _ | real _, posInf | posInf, posInf => posInf
  | _, _ => unknown

/-- An infinity times a finite number. -/
def scale (infinity : Val ℝ) (x : ℝ) : Val ℝ := if 0 < x then infinity else if x < 0 then infinity.neg else unknown

def mul : Val ℝ → Val ℝ → Val ℝ
  | real x, real y => real (x * y)
  | negInf, real x | real x, negInf => scale negInf x
  | posInf, real x | real x, posInf => scale posInf x
  | negInf, negInf | posInf, posInf => posInf
  | negInf, posInf | posInf, negInf => negInf
  | _, _ => unknown

/-- The reals have no signed zero, so the reciprocal of zero is unknown. -/
def inv : Val ℝ → Val ℝ
  | real x => if x = 0 then unknown else real x⁻¹
  | negInf | posInf => real 0
  | _ => unknown

def max : Val ℝ → Val ℝ → Val ℝ
  | real x, real y => real (Max.max x y)
  | negInf, real x | real x, negInf => real x
  | negInf, negInf => negInf
  | posInf, real _ | real _, posInf | posInf, negInf | negInf, posInf | posInf, posInf => posInf
  | _, _ => unknown

def compare (c : Comparison) : Val ℝ → Val ℝ → Val ℝ
  | real x, real y => bool (c.Holds x y)
  | negInf, real _ | negInf, posInf | real _, posInf => bool (c.Holds (0 : ℤ) 1)
  | real _, negInf | posInf, negInf | posInf, real _ => bool (c.Holds (1 : ℤ) 0)
  | negInf, negInf | posInf, posInf => bool (c.Holds (0 : ℤ) 0)
  | _, _ => unknown

def select : Val ℝ → Val ℝ → Val ℝ → Val ℝ
  | bool true, a, _ => a
  | bool false, _, b => b
  | _, _, _ => unknown

def isTrue : Val ℝ → Bool
  | bool b => b
  | _ => false

end Val

open Val in
def Unary.apply : Unary → Val ℝ → Val ℝ
  | trunci bits, int n => fit bits n
  | sitofp, int n => real n
  | negf, a => a.neg
  | absf, a => a.max a.neg
  | exp, real x => real (Reals.exp x)
  | exp, negInf => real 0
  | exp, posInf => posInf
  | expAbove floor, real x => real (if x < (floor : ℝ) then 0 else Reals.exp x)
  | expAbove _, negInf => real 0
  | expAbove _, posInf => posInf
  | log, real x => if 0 < x then real (Reals.log x) else if x = 0 then negInf else unknown
  | sqrt, real x => if 0 ≤ x then real (Reals.sqrt x) else unknown
  | tanh, real x => real (Tfe.tanh x)
  | erf, real x => real (Reals.erf x)
  | _, _ => unknown

/-- Triton vectorises `//` and `%` as if the dividend were never negative, so a negative one gives an unknown. -/
def Binary.onIntegers : Binary → ℤ → ℤ → Val ℝ
  | addi bits, a, b => .fit bits (a + b)
  | subi bits, a, b => .fit bits (a - b)
  | muli bits, a, b => .fit bits (a * b)
  | divsi, a, b => if 0 ≤ a ∧ 0 < b then .int (a / b) else .unknown
  | remsi, a, b => if 0 ≤ a ∧ 0 < b then .int (a % b) else .unknown
  | minsi, a, b => .int (min a b)
  | maxsi, a, b => .int (max a b)
  | andi, a, b => if 0 ≤ a ∧ 0 ≤ b then .int (a.toNat &&& b.toNat : Nat) else .unknown
  | ori, a, b => if 0 ≤ a ∧ 0 ≤ b then .int (a.toNat ||| b.toNat : Nat) else .unknown
  | xori, a, b => if 0 ≤ a ∧ 0 ≤ b then .int (a.toNat ^^^ b.toNat : Nat) else .unknown
  | cmpi c, a, b => .bool (c.Holds a b)
  | _, _, _ => .unknown

def Binary.apply : Binary → Val ℝ → Val ℝ → Val ℝ
  | addf, a, b => a.add b
  | subf, a, b => a.add b.neg
  | mulf, a, b => a.mul b
  | divf, a, b => a.mul b.inv
  | maxf, a, b => a.max b
  | minf, a, b => (a.neg.max b.neg).neg
  | cmpf c, a, b => a.compare c b
  | addptr, .pointer tensor offset, .int n => .pointer tensor (offset + n)
  | andi, .bool a, .bool b => .bool (a && b)
  | ori, .bool a, .bool b => .bool (a || b)
  | xori, .bool a, .bool b => .bool (a != b)
  | op, .int a, .int b => op.onIntegers a b
  | _, _, _ => .unknown

end Tfe
