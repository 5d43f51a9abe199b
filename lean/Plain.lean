import Lean.Elab.Command

/-!
# Defining a kernel's values without the elaborator

Most are constructors on earlier values and numerals, such as `.binary (.addi 32) v5 v6`. The elaborator takes several
times as long to arrive at the same definition, so it gets only the others.
-/

namespace Plain

open Lean Meta

/-- `field` is `ℝ` and its instance of `Reals`. -/
partial def term (field : Array Expr) (space : Name) (type : Expr) : Syntax → OptionT MetaM Expr
  | `(($inner)) => term field space type inner
  | `($n:num) =>
    if type == Nat.mkType then return toExpr n.getNat
    else if type == Int.mkType then return toExpr (n.getNat : Int)
    else failure
  | `([$items,*]) => do
    let_expr List item := type | failure
    mkListLit item (← items.getElems.toList.mapM (term field space item ·.raw))
  | `(.$name:ident $arguments*) => constructor name.getId arguments
  | `(.$name:ident) => constructor name.getId #[]
  | `($name:ident) => do
    let some (.defnInfo earlier) := (← getEnv).find? (space ++ name.getId) | failure
    guard (earlier.type.getForallBody.isAppOf `Tfe.Expr && earlier.type.getForallArity ≤ field.size)
    return mkAppN (.const earlier.name []) (field.take earlier.type.getForallArity)
  | _ => failure
where
  constructor (name : Name) (arguments : Array Syntax) : OptionT MetaM Expr := do
    let .const family levels := type.getAppFn | failure
    let some (.ctorInfo info) := (← getEnv).find? (family ++ name) | failure
    guard (info.numFields == arguments.size)
    arguments.foldlM (init := mkAppN (.const info.name levels) type.getAppArgs) fun head argument =>
      return head.app (← term field space (← inferType head).bindingDomain! argument)

/-- What Lean makes of the command in the namespace `space`, under `open Tfe` and `variable {ℝ : Type} [Reals ℝ]`. -/
def definition (space : Name) (command : Syntax) : OptionT MetaM DefinitionVal := do
  let `(noncomputable def $name:ident : $family:ident $reals:ident := $value) := command | failure
  guard (family.getId == `Expr && reals.getId == `ℝ)
  withLocalDecl `ℝ .implicit (.sort 1) fun ℝ =>
    withLocalDecl `reals .instImplicit (.app (.const `Tfe.Reals []) ℝ) fun reals => do
      let type := Expr.app (.const `Tfe.Expr []) ℝ
      let body ← term #[ℝ, reals] space type value
      let used := if body.containsFVar reals.fvarId! then #[ℝ, reals] else #[ℝ]
      let value ← mkLambdaFVars used body
      let hints := .regular (getMaxHeight (← getEnv) value + 1)
      let type ← mkForallFVars used type
      return { name := space ++ name.getId, levelParams := [], type, value, hints, safety := .safe }

def command (command : Syntax) : Elab.Command.CommandElabM Unit := do
  match ← Elab.Command.liftCoreM (definition (← getCurrNamespace) command).run.run' with
  | some found => Elab.Command.liftCoreM (addDecl (.defnDecl found))
  | none => Elab.Command.elabCommand command

end Plain
