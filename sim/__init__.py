"""Run any Gymnasium env in worker processes. The bundled task is in pick_place/."""
