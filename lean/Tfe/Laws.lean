import Tfe.Laws.Order
import Tfe.Laws.Exp
import Tfe.Laws.Sqrt
