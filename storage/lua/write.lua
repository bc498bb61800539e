#!lua
-- Makes some changes, in order. The line above has a full server refuse the script before it starts.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the layout that the caller expects, and its upkeep as `upkeep.py` packs it;
--           the changes, as `changes.py` packs them;
--           the caller's session, the number of this call, and the seconds to keep its receipt
--   reply   a string with one byte for the outcome of each change, or STALE if the layout is another
--include changes
--include clock
--include decimal
--include receipts
--include stale
--include upkeep
local base, session, number, seconds = KEYS[2], unpack(ARGV, #ARGV - 2)
local first, last = 3, #ARGV - 3

-- The receipt comes first, because the layout may have changed since the call first ran.
local own_receipt = receipt_key(base, session)
local receipt, layout = unpack(redis.call('MGET', own_receipt, KEYS[1]))
local earlier = earlier_reply(receipt, number)
if earlier then return earlier end
if layout ~= ARGV[1] then return STALE end
local upkeep, now = unpack_upkeep(ARGV[2]), clock()

-- Two changes in seven, by the clock, first remove some expired rows. The lag lets those gather.
if now % 7 < 2 * (last - first + 1) then
  local LAG = 50 -- milliseconds
  local before = now / 1000 - LAG
  for _, index in ipairs(upkeep.indexes) do
    if index.kind == 'ledger' and redis.call('ZCOUNT', index.stem .. 'due', '-inf', decimal(before)) > 0 then
      --include ledger_expiry
      sweep_ledger(index, before, now)
    end
  end
end

local outcomes = ''
for i = first, last do outcomes = outcomes .. string.char(make_change(base, upkeep, ARGV[i], now)) end
return leave_receipt(own_receipt, number, seconds, outcomes)
