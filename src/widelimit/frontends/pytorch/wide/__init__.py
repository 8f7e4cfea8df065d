"""A module, widened: many copies of it run side by side, and only dense layers and means over channels join them.

So a head of attention or a group of channels keeps its size, and no other operation needs a rule. `plan` finds each
call's role, `sketch` joins the copies, `running` takes them through the calls, and `widening` decides on their
number. docs/limits.md has the method.
"""
