-- The fields that RediSearch indexes, kept in the record under `<index>:<attribute>`.
-- It splits, trims and truncates raw text, so it gets only tokens. `search.py` makes the same.
--
--   tag_<alias>    one token for the whole value
--   tri_<alias>    a token for each three characters, or `long` in place of too many
--   rank           a number that breaks ties between equal dates
--   deadline       since RediSearch counts an expired record until Redis gets round to it
--include decimal

local function hex_byte(character)
  return string.format('%02x', string.byte(character))
end

-- A token has at most 63 bytes, as a longer one would cost the hash its compact encoding.
local function tag_token(value)
  if not value then return 'null' end
  if #value > 31 then return 'h' .. redis.sha1hex(value) end
  return 'x' .. string.gsub(value, '.', hex_byte)
end

-- Only what folds to ASCII is folded here. A query asks for each case of any other letter.
local function trigram_tokens(text, longest)
  if #text > 4 * longest then return 'long' end
  text = string.gsub(string.gsub(string.upper(text), '\196\177', 'I'), '\197\191', 'S')
  local encoded, seen, tokens, length, first, second = {}, {}, {}, 0, nil, nil
  for character in string.gmatch(text, '[^\128-\191][\128-\191]*') do
    local third = encoded[character] or string.gsub(character, '%W', hex_byte)
    encoded[character], length = third, length + 1
    if length > longest then return 'long' end
    local token = first and 't' .. first .. second .. third
    if token and not seen[token] then seen[token], tokens[#tokens + 1] = true, token end
    first, second = second, third
  end
  return table.concat(tokens, ',')
end

-- Returns as how many bytes of a bulk step its work counts.
local function put_tokens(index, key, id, old, row, deadline)
  local at = index.name .. ':'
  local fields, work = {at .. 'deadline', decimal(deadline or 2 ^ 53)}, 0
  local function set(attribute, value)
    fields[#fields + 1] = at .. attribute
    fields[#fields + 1] = value
  end
  local entered = old and redis.call('HEXISTS', key, at .. 'rank') == 1
  if not entered then
    set('rank', decimal(tonumber(string.sub(redis.sha1hex(id), 1, 13), 16)))
  end
  for _, alias in ipairs(index.tags) do
    if not entered or row[alias] ~= old[alias] then
      set('tag_' .. alias, tag_token(alias == 'id' and id or row[alias]))
    end
  end
  for _, alias in ipairs(index.texts) do
    if not entered or row[alias] ~= old[alias] then
      local tokens = trigram_tokens(alias == 'id' and id or row[alias] or '', index.longest)
      set('tri_' .. alias, tokens)
      work = work + 4 * #tokens
    end
  end
  redis.call('HSET', key, unpack(fields))
  return work
end
