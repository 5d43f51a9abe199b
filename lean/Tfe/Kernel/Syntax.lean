import Tfe.Kernel.Values

/-!
# A kernel as data

Inputs never change and outputs are never read, so each SSA value is an expression, and what is left of the program is
its effects. A tile gives a value to each lane, which is one index per axis; a scalar has the one lane `[]`.
-/

namespace Tfe

abbrev Index := List ℤ

inductive Expr (ℝ : Type)
  | constant (value : Val ℝ)
  | argument (position : Nat)
  | programId (axis : Nat)
  | numPrograms (axis : Nat)
  | arange (start : ℤ)
  /-- Splat, broadcast, expand_dims and trans: for each axis of `a`, the axis that indexes it, if any does. -/
  | view (axes : List (Option Nat)) (a : Expr ℝ)
  | reshape (old new : List ℤ) (a : Expr ℝ)
  | unary (op : Unary) (a : Expr ℝ)
  | binary (op : Binary) (a b : Expr ℝ)
  | select (condition a b : Expr ℝ)
  /-- What an input holds where `pointer` points. `Stmt.load` checks the bounds. -/
  | read (pointer : Expr ℝ)
  | reduce (op : Binary) (axis : Nat) (extent : ℤ) (a : Expr ℝ)
  /-- A value that the innermost loop carries. -/
  | carried (slot : Nat)
  /-- A value made outside the innermost loop. -/
  | outer (a : Expr ℝ)
  /-- `a` once a loop has ended; see `Loop.result`. -/
  | after (initial next : Nat → Expr ℝ) (condition a : Expr ℝ)

/-- A `while`. A `for` carries its counter in slot 0. -/
structure Loop (ℝ : Type) where
  initial : Nat → Expr ℝ
  next : Nat → Expr ℝ
  condition : Expr ℝ

variable {ℝ : Type}

def Loop.result (loop : Loop ℝ) (a : Expr ℝ) : Expr ℝ := .after loop.initial loop.next loop.condition a

def slots (values : List (Expr ℝ)) (slot : Nat) : Expr ℝ := values.getD slot (.constant .unknown)

inductive Hint | divisibility | contiguity | constancy

inductive Stmt (ℝ : Type)
  | skip
  | seq (first second : Stmt ℝ)
  | load (shape : List ℤ) (pointer mask : Expr ℝ)
  | store (shape : List ℤ) (pointer mask value : Expr ℝ)
  /-- `tl.assume`, and that each divisor is positive. -/
  | claim (shape : List ℤ) (condition : Expr ℝ)
  | hint (shape : List ℤ) (hint : Hint) (axis : Nat) (amount : ℤ) (a : Expr ℝ)
  | branch (condition : Expr ℝ) (yes no : Stmt ℝ)
  | loop (loop : Loop ℝ) (body : Stmt ℝ)

def Stmt.block : List (Stmt ℝ) → Stmt ℝ
  | [] => .skip
  | first :: rest => .seq first (block rest)

end Tfe
