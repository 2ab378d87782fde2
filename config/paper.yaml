# The method as El-Gaaly et al. (AAAI 2015) print it. docs/model.md says where the defaults depart from it.
# The paper gives no hyperparameters; these did best on the development shapes.
/**/bhg3d:
  ros__parameters:
    model:
      parts: round
      axis_fit: annealing
      merge_odds: printed
      effective_points: 0
      refine_boundaries: false
      segments: 40
      concentration: 1.0
      mu0: 0.05
      kappa0: 0.01
      sigma0: 0.03
      nu0: 20.0
      lambda1: 1.0
      lambda2: 0.1
