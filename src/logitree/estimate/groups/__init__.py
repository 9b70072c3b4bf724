"""The likelihood of stages with group effects, which are integrated out.

A grouping is called a factor here. Each of its groups has effects R @ u, for the factor's root R
and standard normals u. Arrays of small matrices have the groups along their last axis.
"""
