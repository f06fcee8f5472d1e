# head._target_=my_module.MyHead +head.size=8
_target_: ???
