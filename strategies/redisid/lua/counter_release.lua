-- Gives back the unused end of a reservation in mode=counter, and replies with 1 if it did.
-- ARGV[2]: the expected `place`. ARGV[3] and ARGV[4]: the last number of the reservation, and the
-- version at that time. ARGV[5]: the last number to keep.
local untouched = place == ARGV[2] and stored == ARGV[3] and version == tonumber(ARGV[4])
if lost or not untouched then return 0 end

-- go-redis sends a request again when the reply is lost. By then another process may have taken
-- the counter to the same number, so the new version makes the second try fail.
setCounter(tonumber(ARGV[5]))
redis.call('HSET', KEYS[1], 'version', text(version + 1))
return 1
