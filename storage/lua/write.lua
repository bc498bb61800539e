#!lua
-- Make some changes, in order. The line above has a full server refuse the script before it starts.
--
--   ARGV    the changes, as `changes.py` packs them, and then the arguments of `receipt.lua`
--   reply   a string with one byte for the outcome of each, or STALE if the layout is another
--
-- The receipt comes first, because the layout may have changed since the call first ran.
--include receipt
--include upkeep

-- Two changes in seven, by the clock, first remove some expired rows. The lag lets those gather.
if now % 7 < 2 * argument_count then
  local LAG = 50 -- milliseconds
  local before = now / 1000 - LAG
--for ledger
  if call('ZCOUNT', base .. $stem .. 'due', '-inf', decimal(before)) > 0 then
--include removal
    removal.sweep($index, before, now)
  end
--end ledger
end

local function make(packed)
--include change
end

local outcomes = ''
for i = 1, argument_count do outcomes = outcomes .. string.char(make(ARGV[i])) end
return with_receipt(outcomes)
