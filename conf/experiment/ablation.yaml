# What each step from CHLBP to multi-scale CHLBP adds, under each classifier.
ablation:
  title: Ablation
  writer: leaderboard
  each:
    - classifier=nn_chi2,kernel_ridge protocol=outex_tc10,outex_tc12
    - classifier=nn_chi2,kernel_ridge protocol=uiuc protocol.train_per_class=[20,5]
    - classifier=nn_chi2,kernel_ridge protocol=kth_tips
  rows:
    CHLBP + {classifier}: descriptor=chlbp
    one scale + {classifier}: descriptor=ms_chlbp neighborhood.radius=3
    CHLBP's codes only + {classifier}: descriptor=ms_chlbp descriptor.histogram=S/C_M/C
    no smoothing + {classifier}: descriptor=ms_chlbp descriptor.smoothing=0
    ms_chlbp + {classifier}: descriptor=ms_chlbp
  means:
    Outex mean: [Outex TC10, Outex TC12 tl84, Outex TC12 horizon]
  headings: { Outex TC10: TC10, Outex TC12 tl84: tl84, Outex TC12 horizon: horizon }
