-- Inspects or changes a primary's record in the default mode, and replies with `place`, the number
-- of shards, and a point above all that the server has issued.
-- ARGV[5] and ARGV[6]: a point to which the mark rises if `place` is replaced, or zeros.
local replaced, place, shards = updateRecord()

-- The mark may be an old one, so the clock has a say too.
if isAfter(now, limit, markSecond, mark) then markSecond, mark = now, limit end

local floorSecond, floor = tonumber(ARGV[5]), tonumber(ARGV[6])
if replaced and floor > 0 then
  if isAfter(floorSecond, floor, markSecond, mark) then markSecond, mark = floorSecond, floor end
  redis.call('HSET', KEYS[1], 'second', text(markSecond), 'next', text(mark))
end
return {place, text(shards), text(markSecond), text(mark)}
