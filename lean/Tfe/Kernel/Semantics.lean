import Tfe.Kernel.Syntax

/-! # What a launch does: a list of writes and faults -/

namespace Tfe

inductive Tensor (ℝ : Type)
  | input (size : ℤ) (element : ℤ → Val ℝ)
  | output (shape : List ℤ) (spec : Index → ℝ)

structure Launch (ℝ : Type) where
  grid : List ℤ
  arguments : List (Val ℝ)
  tensors : List (Tensor ℝ)

/-- Where an expression is evaluated: in which program, and with what carried by each loop round it. -/
structure Place (ℝ : Type) where
  launch : Launch ℝ
  program : Index
  loops : List (Nat → Index → Val ℝ)

inductive Event (ℝ : Type)
  | fault
  | write (tensor : Nat) (offset : ℤ) (value : Val ℝ)

/-- `index[axis]` -/
def coordinate (index : Index) (axis : Nat) : ℤ := index.getD axis 0

/-- Row-major. -/
def offsetOf (shape : List ℤ) (index : Index) (before : ℤ := 0) : ℤ :=
  match shape, index with
  | extent :: shape, i :: index => offsetOf shape index (before * extent + i)
  | _, _ => before

def indexOf : List ℤ → ℤ → Index
  | [], _ => []
  | extent :: shape, offset => offset / shape.foldl (· * ·) 1 % extent :: indexOf shape offset

/-- The events of every index of a shape. -/
def forEach {α : Type} : List ℤ → (Index → List α) → List α
  | [], events => events []
  | extent :: shape, events => (indices extent).flatMap fun i => forEach shape fun index => events (i :: index)

/-- `f 0, …, f last`, combined from the left. -/
def foldUpTo {α : Type} (combine : α → α → α) (f : ℤ → α) : Nat → α
  | 0 => f 0
  | last + 1 => combine (foldUpTo combine f last) (f (last + 1))

variable {ℝ : Type} [Reals ℝ]

/-- The first trip from `trip` on at which a loop's condition is false, if it is true until then. -/
def firstStop (condition : Nat → Val ℝ) (trip : Nat) : (limit : Nat) → Option Nat
  | 0 => none
  | limit + 1 =>
    match condition trip with
    | .bool true => firstStop condition (trip + 1) limit
    | .bool false => some trip
    | _ => none

/-- A loop that would run longer is a fault. -/
@[irreducible] def tripLimit : Nat := 2 ^ 32

def Place.inside (place : Place ℝ) (carried : Nat → Index → Val ℝ) : Place ℝ :=
  { place with loops := carried :: place.loops }

def Expr.eval (place : Place ℝ) : Expr ℝ → Index → Val ℝ
  | constant value, _ => value
  | argument position, _ => place.launch.arguments.getD position .unknown
  | programId axis, _ => .int (coordinate place.program axis)
  | numPrograms axis, _ => .int (place.launch.grid.getD axis 1)
  | arange start, lane => .int (start + coordinate lane 0)
  | view axes a, lane => a.eval place (axes.map fun axis => axis.elim 0 (coordinate lane))
  | reshape old new a, lane => a.eval place (indexOf old (offsetOf new lane))
  | unary op a, lane => op.apply (a.eval place lane)
  | binary op a b, lane => op.apply (a.eval place lane) (b.eval place lane)
  | select condition a b, lane => (condition.eval place lane).select (a.eval place lane) (b.eval place lane)
  | read pointer, lane =>
    match pointer.eval place lane with
    | .pointer tensor offset =>
      match place.launch.tensors[tensor]? with
      | some (.input _ element) => element offset
      | _ => .unknown
    | _ => .unknown
  | reduce op axis extent a, lane =>
    foldUpTo op.apply (fun i => a.eval place (lane.insertIdx axis i)) (extent - 1).toNat
  | carried slot, lane => place.loops.head?.elim .unknown fun values => values slot lane
  | outer a, lane => a.eval { place with loops := place.loops.tail } lane
  | after initial next condition a, lane =>
    let trip (k : Nat) := place.inside <|
      k.repeat (fun values slot => (next slot).eval (place.inside values)) fun slot => (initial slot).eval place
    (firstStop (fun k => condition.eval (trip k) []) 0 tripLimit).elim .unknown fun k => a.eval (trip k) lane

/-- The place at the start of a loop's trip number `k`. -/
def Loop.trip (loop : Loop ℝ) (place : Place ℝ) (k : ℤ) : Place ℝ :=
  place.inside <| k.toNat.repeat
    (fun values slot => (loop.next slot).eval (place.inside values)) fun slot => (loop.initial slot).eval place

def Loop.trips (loop : Loop ℝ) (place : Place ℝ) : Option Nat :=
  firstStop (fun k => loop.condition.eval (loop.trip place k) []) 0 tripLimit

def require (holds : Bool) : List (Event ℝ) := if holds then [] else [.fault]

/-- Deciding by an unknown is a fault. -/
def onCondition (condition : Val ℝ) (yes no : List (Event ℝ)) : List (Event ℝ) :=
  match condition with
  | .bool true => yes
  | .bool false => no
  | _ => [.fault]

def Launch.mayRead (launch : Launch ℝ) : Val ℝ → Bool
  | .pointer tensor offset =>
    match launch.tensors[tensor]? with
    | some (.input size _) => 0 ≤ offset ∧ offset < size
    | _ => false
  | _ => false

def writeTo : Val ℝ → Val ℝ → Event ℝ
  | .pointer tensor offset, value => .write tensor offset value
  | _, _ => .fault

/-- What a hint says of lane `i` of an axis, which holds `value` and follows a lane that holds `previous`. -/
def Hint.Holds (amount i previous value : ℤ) : Hint → Prop
  | divisibility => value % amount = 0 ∨ 0 < i ∧ value = previous + 1
  | contiguity => i % amount = 0 ∨ value = previous + 1
  | constancy => i % amount = 0 ∨ value = previous

instance (amount i previous value : ℤ) (hint : Hint) : Decidable (hint.Holds amount i previous value) := by
  cases hint <;> unfold Hint.Holds <;> infer_instance

def Hint.check (hint : Hint) (amount i : ℤ) : Val ℝ → Val ℝ → List (Event ℝ)
  | .int previous, .int value => require (hint.Holds amount i previous value)
  | _, _ => [.fault]

def Stmt.run (place : Place ℝ) : Stmt ℝ → List (Event ℝ)
  | skip => []
  | seq first second => first.run place ++ second.run place
  | load shape pointer mask => forEach shape fun lane =>
    onCondition (mask.eval place lane) (require (place.launch.mayRead (pointer.eval place lane))) []
  | store shape pointer mask value => forEach shape fun lane =>
    onCondition (mask.eval place lane) [writeTo (pointer.eval place lane) (value.eval place lane)] []
  | claim shape condition => forEach shape fun lane => require (condition.eval place lane).isTrue
  | hint shape kind axis amount a => forEach shape fun lane =>
    let i := coordinate lane axis
    kind.check amount i (a.eval place (lane.set axis (max (i - 1) 0))) (a.eval place lane)
  | branch condition yes no => onCondition (condition.eval place []) (yes.run place) (no.run place)
  | loop header body =>
    (header.trips place).elim [.fault] fun trips => (indices trips).flatMap fun k => body.run (header.trip place k)

def Launch.run (launch : Launch ℝ) (kernel : Stmt ℝ) : List (Event ℝ) :=
  forEach launch.grid fun program => kernel.run ⟨launch, program, []⟩

end Tfe
