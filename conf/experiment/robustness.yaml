robustness:
  title: Trained on clean images, tested on degraded ones
  writer: curves
  each:
    - protocol=outex_tc10 degradation=noise degradation.strength=0,0.05,0.1,0.2,0.35,0.5
    - protocol=outex_tc10 degradation=blur degradation.strength=0,0.5,0.75,1,1.25,1.5
    - protocol=outex_tc10 degradation=salt_pepper degradation.strength=0,0.005,0.02,0.05,0.1,0.2
    - protocol=outex_tc10 degradation=rotation degradation.strength=0,10,20,30,45,90
    - protocol=outex_tc10 degradation=scale degradation.strength=0.7,0.85,1,1.2,1.4,1.7
  rows:
    chlbp, alg {alg}: descriptor=chlbp alg=0,1,2,3
    "{descriptor}":
      - descriptor=lbp neighborhood=p24r3
      - descriptor=clbp,crlbp,cs_lbp,ltp,clbc,mrelbp,ms_chlbp
  x: degradation.strength
  panels: degradation
