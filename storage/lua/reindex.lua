#!lua
-- Enter the records named in ARGV in each incomplete index, and rid them of the fields of retired
-- ones. Stops early after much text, and replies with how many it dealt with.
-- A row that a writer has already entered is left as it is.
--include partition
--include indexes
local STEP_BYTES = 65536

local layout, now, bytes = read_layout(), clock(), 0
if not layout then return #ARGV end
local live = {}
for _, index in ipairs(layout.indexes) do live[index.name] = true end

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
  local row = read_record(key, layout.watched)
  if row then
    scrub(key)
    local deadline = call('PEXPIRETIME', key)
    for _, index in ipairs(layout.indexes) do
      if not index.complete then
        local put = KINDS[index.kind].put
        bytes = bytes + (put(index, id, row, row, deadline > 0 and deadline or nil, now) or 0)
      end
    end
    for _, value in pairs(row) do bytes = bytes + #(value or '') end
    if bytes > STEP_BYTES then return done end
  end
end
return #ARGV
