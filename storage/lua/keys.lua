-- All keys of a partition start with `base`. `keys.py` lists them.
local function record_key(base, id)
  return base .. 'r:' .. id
end
