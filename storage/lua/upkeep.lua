-- How a script that is made for one layout begins. `upkeep.py` gives it the layout's constants.
--
-- Every call of a script makes its functions and tables anew, and a write is short enough to feel
-- that. So loops over the layout are unrolled, and rare work is included where it is needed.
--include partition
--include pages
--include tags
if call('GET', KEYS[1]) ~= $text then return STALE end
local now, work = clock(), 0
