-- Reading what `upkeep.py` says of a partition's layout.
--
-- A table that `cmsgpack` builds is copied each time that it doubles. So what every write needs is
-- packed as series of bare values, from which Lua builds each table at its full size.

local function unpack_ledger(packed)
  local stem, date, sets, common, cells, tags, numbers, texts = cmsgpack.unpack(packed)
  return {
    kind = 'ledger',
    stem = stem,
    common = common,
    date = date,
    sets = sets,
    cells = cells,
    tags = {cmsgpack.unpack(tags)},
    numbers = {cmsgpack.unpack(numbers)},
    texts = {cmsgpack.unpack(texts)},
  }
end

local function unpack_upkeep(packed)
  local ttl, shard_channel, journal_key, journal_length, watched, indexes = cmsgpack.unpack(packed)
  for i = 1, #indexes do -- An index of another kind comes as a table.
    if type(indexes[i]) == 'string' then indexes[i] = unpack_ledger(indexes[i]) end
  end
  return {
    ttl = ttl,
    shard_channel = shard_channel,
    journal = journal_key and {key = journal_key, length = journal_length},
    watched = {cmsgpack.unpack(watched)},
    indexes = indexes,
  }
end
