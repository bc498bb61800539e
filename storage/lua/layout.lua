-- Reading a partition's layout, which `layout.py` describes.
local FORMAT = 1

local function index_stem(base, name)
  return base .. 'i:' .. name .. ':'
end

-- Each index gains `stem`, with which its keys start. Without a text there are no indexes.
-- Returns nil for a layout of another format.
local function decode_layout(text, base)
  local layout = text and cjson.decode(text) or {format = FORMAT, indexes = {}}
  if layout.format ~= FORMAT then return nil end
  for _, index in ipairs(layout.indexes) do index.stem = index_stem(base, index.name) end
  return layout
end

local function read_layout(key, base)
  return decode_layout(redis.call('GET', key), base)
end

local function index_named(layout, name)
  for _, index in ipairs(layout and layout.indexes or {}) do
    if index.name == name then return index end
  end
end

local function complete_ledger(layout)
  for _, index in ipairs(layout and layout.indexes or {}) do
    if index.kind == 'ledger' and index.complete then return index end
  end
end
