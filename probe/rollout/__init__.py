"""Turn a plan into episodes. The probe, the oracles and the trainer all use this."""
