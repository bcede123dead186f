-- What the two modes share when they inspect or change a primary's record.
-- ARGV[2] and ARGV[3]: the text that `place` must have, and its replacement. ARGV[4]: a number of shards, or 0.

local function leastCommonMultiple(a, b)
  local x, y = a, b
  while y > 0 do x, y = y, x % y end
  return a / x * b
end

-- Returns whether `place` was replaced, what it is now, and the recorded number of shards.
-- It always writes, so that it fails on a replica.
local function updateRecord()
  local record = redis.call('HMGET', KEYS[1], 'place', 'shards')
  local place, shards = record[1] or '', tonumber(record[2] or 0)
  local replaced = place == ARGV[2]
  if replaced then place = ARGV[3] end
  redis.call('HSET', KEYS[1], 'place', place)

  local wanted = tonumber(ARGV[4])
  if wanted > 1 then
    shards = leastCommonMultiple(math.max(shards, 1), wanted)
    redis.call('HSET', KEYS[1], 'shards', text(shards))
  end
  return replaced, place, shards
end
