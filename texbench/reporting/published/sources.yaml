# The data behind each printed table, and the rows that it only quotes from another paper.
table1: { protocols: [outex_tc10, outex_tc12], quoted: CRLBP }
table2: { protocols: [uiuc], quoted: CRLBP }
clbp_guo2010: { protocols: [outex_tc10, outex_tc12] }
