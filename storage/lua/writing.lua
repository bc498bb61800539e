-- What precedes any change. The script is made for one layout, given as `layout` and as its stored
-- `text`, because decoding that at every call would be a tenth of the work.
-- `ttl` is RESULT_TTL in milliseconds, or 0.
--include partition
--include indexes
--constants
if call('GET', KEYS[1]) ~= text then return STALE end
local now = clock()

-- Two changes in seven, by the clock, first remove some expired rows. The lag lets those gather.
if now % 7 < 2 * #ARGV then
  local LAG = 50 -- milliseconds
  for _, index in ipairs(layout.indexes) do
    local sweep = KINDS[index.kind].sweep
    if sweep then sweep(index, now / 1000 - LAG, now) end
  end
end
