"""What steers training between compiled calls. Each is a value whose `update` gives the next.

None of them knows the agent or another controller. `training/control.py` feeds them.
"""
