-- Receipts make a call take effect once, however often it is sent. `receipts.py` explains them.
--include stale

local function receipt_key(base, session)
  return base .. 'receipt:' .. session
end

-- Returns what the call with this number must reply instead of running, if anything.
-- `receipt` is the value of the session's key, and a number has 20 digits.
local function earlier_reply(receipt, number)
  if not receipt then return nil end
  local last_number = string.sub(receipt, 1, 20)
  if last_number == number then return string.sub(receipt, 21) end
  -- The session has moved on, so this is a copy that was held up on its way.
  if last_number > number then return STALE end
end

-- Returns the reply, which must be a string.
local function leave_receipt(key, number, seconds, reply)
  redis.call('SETEX', key, seconds, number .. reply)
  return reply
end
