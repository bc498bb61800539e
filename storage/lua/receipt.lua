-- Ends the script if this call has run before. `receipts.py` explains the scheme.
--
-- The last three of ARGV are the caller's session, the number of this call in 20 digits, and the
-- seconds for which to keep its receipt. The script has `argument_count` others before them, and
-- must end with `return with_receipt(reply)`, where the reply is a string.
local argument_count = #ARGV - 3
local receipt_key, call_number = KEYS[2] .. 'receipt:' .. ARGV[#ARGV - 2], ARGV[#ARGV - 1]
do
  local receipt = redis.call('GET', receipt_key)
  local last_number = receipt and string.sub(receipt, 1, 20)
  if last_number == call_number then return string.sub(receipt, 21) end
  -- The session has moved on, so this is a copy that was held up on its way. The reply is STALE.
  if last_number and last_number > call_number then return -1 end
end

local function with_receipt(reply)
  redis.call('SETEX', receipt_key, ARGV[#ARGV], call_number .. reply)
  return reply
end
