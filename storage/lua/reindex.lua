#!lua
-- Enter the records named in ARGV in each index that the script is made for, and rid them of the
-- fields of retired ones. Stops early after much text, and replies with how many it dealt with.
-- A row that a writer has already entered is left as it is.
--include upkeep
local STEP_BYTES = 65536
local live = $names

local function scrub(key)
  local retired = {}
  for _, field in ipairs(call('HKEYS', key)) do
    local owner = string.match(field, '^(%x+):')
    if owner and not live[owner] then retired[#retired + 1] = field end
  end
  if retired[1] then call('HDEL', key, unpack(retired)) end
end

for done, id in ipairs(ARGV) do
  local key = record_key(id)
--include record
  if old then
    scrub(key)
    local row, deadline = old, call('PEXPIRETIME', key)
    if deadline < 0 then deadline = nil end
--include indexes
    for _, value in pairs(row) do work = work + #(value or '') end
    if work > STEP_BYTES then return done end
  end
end
return #ARGV
