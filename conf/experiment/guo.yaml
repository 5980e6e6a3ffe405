guo:
  title: "Guo, Zhang and Zhang's CLBP rows. Classification rate (%) on Outex"
  writer: paper_table
  each: protocol=outex_tc10,outex_tc12 neighborhood=p8r1,p16r2,p24r3 conventions=paper
  rows:
    LBP/VAR: descriptor=lbp_var conventions=exact
    CLBP_{histogram}: descriptor=clbp descriptor.histogram=S,M,M/C,S_M/C,S/M,S/M/C
  headings: { tc10: TC10 }
  published: clbp_guo2010
