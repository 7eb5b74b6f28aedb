"""Turn a request into a plan, or into every reason why there is none.

`inspection` reads the machine, the recipes, the project and the lock into a `Problem`. `solver` is a pure function of
that value. `steps` gives each package of the solution its key.
"""
