_target_: texbench.LBPVAR
