leaderboard:
  title: Leaderboard
  writer: leaderboard
  measure: time_per_image
  each:
    - descriptor=glob(*) protocol=outex_tc10,outex_tc12
    - descriptor=glob(*) protocol=uiuc protocol.train_per_class=[20,5]
    - descriptor=glob(*) protocol=kth_tips
    # scLBP grows its trees anew for each split, and 100 splits of these would take it 40 minutes.
    - descriptor=glob(*) protocol=usptex protocol.repeats=10
    - descriptor=glob(*) protocol=leaves protocol.repeats=20
    - descriptor=glob(*) protocol=neu protocol.train_per_class=10 protocol.repeats=20
    - descriptor=glob(*) protocol=fmd protocol.repeats=20
  rows:
    "{descriptor} + {classifier}": ["", classifier=nn_chi2]
  skip: descriptor=dinov2,resnet50,fusion classifier=nn_chi2 # their features are signed
  # Each runs on its paper's best ring. For all but plain LBP, that is its default.
  adjust:
    descriptor=lbp: neighborhood=p24r3
  tuned_on:
    sclbp: [kth_tips]
    ms_chlbp: [kth_tips]
    color_chlbp: [kth_tips, leaves]
    dinov2: [kth_tips, leaves]
    resnet50: [kth_tips, leaves]
    fusion: [kth_tips, leaves]
  means:
    Outex mean: [Outex TC10, Outex TC12 tl84, Outex TC12 horizon]
  headings: { Outex TC10: TC10, Outex TC12 tl84: tl84, Outex TC12 horizon: horizon }
