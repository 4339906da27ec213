"""Gives vectors, threads and tiles to the loops whose turns are independent.

Note [Turns]
The checked loop is the meaning, and stays as it is. Before its turns lies a *head*, which may hand
them to a *kernel*. The kernel gives the number that it has taken, and the checked loop does the
rest, so a kernel may always refuse, or stop early.

    graphs, nests      read the loop's instructions back, as blocks of nodes in SSA form
    recurrences        finds what passes from turn to turn: counters, flags and reductions
    evolution          writes ints and addresses as `polynomials` in the counters, and bounds those
    proofs, dependence give the conditions under which checks hold, and no two turns meet
    divergence, costs  say how a loop would run in lanes, and what that would save
    vectors, plans     choose the conditions and the lanes
    nodes, replay      emit the nest again, for `kernels`
    survey, offers     put the calls at the heads, and compile the kernels that are asked for

A kernel is compiled only once its loop has run for a while, so short loops cost nothing more. The
parameters of that call are a *sample*, which picks the conditions to rely on. The kernel tests them
at every call, so a sample changes speed, and never a result.
"""
