import Lean.Elab.Term
import Steps.Read

/-- The proof that these steps spell out. See `Steps.Read`. -/
elab "steps% " steps:str : term => Steps.readProof steps.getString
