import Tfe.Reals
import Tfe.Functions
import Tfe.BigOperators
import Tfe.Laws
