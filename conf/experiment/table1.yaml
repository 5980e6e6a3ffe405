table1:
  title: "Table I. Classification rate (%) on Outex"
  writer: paper_table
  each: protocol=outex_tc10,outex_tc12 neighborhood=p8r1,p16r2,p24r3 conventions=paper
  rows:
    LBP: descriptor=lbp
    CLBP_{histogram}: descriptor=clbp descriptor.histogram=M,S/M/C
    CRLBP (alpha={alpha}): descriptor=crlbp descriptor.alpha=1,8
    CLBP_S/M/C (alg_{alg}): descriptor=clbp descriptor.magnitude=signed alg=0,2
    OCS-CLBP (alg_{alg}): descriptor=ocs_clbp alg=0,1,2,3
    CHLBP_{histogram} (alg_{alg}): descriptor=chlbp alg=0,1,2,3 descriptor.histogram=S,M,M/C,M_S/C
  notes:
    - Rows with an alg use the signed magnitude; the others use the absolute one.
  headings: { tc10: TC10 }
  published: table1
  printed_as:
    CLBP_S/M/C (alg_0): CLBP_S/M/C (alg_2)
    CLBP_S/M/C (alg_2): CLBP_S/M/C (alg_3)
