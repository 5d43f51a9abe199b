import Lean.Meta.WHNF
import Lean.Util.FindMVar

/-! # Finding implicit arguments, without checking anything: that is left to the kernel -/

namespace Steps

open Lean Meta

def hole : MetaM Expr := return .mvar (← mkFreshMVarId)

/-- Fills the holes that either side tells of the other. -/
partial def unify (a b : Expr) : MetaM Unit := do
  unless a.hasExprMVar || b.hasExprMVar do return
  let a := (← instantiateMVars a).consumeMData
  let b := (← instantiateMVars b).consumeMData
  unless a.hasExprMVar || b.hasExprMVar do return
  if (← fill a b) || (← fill b a) then return
  match a, b with
  | .forallE name domain body _, .forallE _ domain' body' _ =>
    unify domain domain'
    withLocalDeclD name domain' fun x => unify (body.instantiate1 x) (body'.instantiate1 x)
  | _, _ =>
    if a.getAppFn.isConst && a.getAppFn.constName? == b.getAppFn.constName? then
      arguments a b
    else
      computed a b
      computed b a
where
  fill (a b : Expr) : MetaM Bool := do
    match a with
    | .mvar id =>
      unless b.hasExprMVar && (b.findMVar? (· == id)).isSome do id.assign b
      return true
    | .app (.mvar id) x =>
      unless x.isFVar && !b.hasExprMVar do return false
      id.assign (← mkLambdaFVars #[x] b)
      return true
    | _ => return false
  arguments : Expr → Expr → MetaM Unit
    | .app f x, .app g y => do arguments f g; unify x y
    | _, _ => return
  /-- A constructor with holes tells what to compute, as `.binary _ _ _` does of `Kernel.v7`. -/
  computed (pattern value : Expr) : MetaM Unit := do
    let some head := pattern.getAppFn.constName? | return
    if !value.hasExprMVar && (← getConstInfo head).isCtor then
      let value ← whnf value
      if value.isAppOf head then arguments pattern value

end Steps
