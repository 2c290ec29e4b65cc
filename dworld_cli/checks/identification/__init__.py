"""System identification: consistency sets, optimisers, and the residuals of logs."""
