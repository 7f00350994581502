"""The program IR: a structured form that is built from protos, and the control-flow graph (CFG) of each thread.

    NetDef        --from_proto.build_net_ir-->         structured IR  --to_proto-->  NetDef
    ExecutionStep --from_proto.build_structured_ir-->  structured IR  --lowering-->  CFG

The first path is for passes that rewrite a net, and for autodiff. The second is for execution.
"""
