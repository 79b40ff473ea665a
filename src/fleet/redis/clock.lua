-- Begins every script. All times are milliseconds on the server's clock.
local time = redis.call('TIME')
---@type number
local now = time[1] * 1000 + math.floor(time[2] / 1000)
---@type table
local call = cjson.decode(ARGV[1])

-- Lua would write a large number with an exponent, which Redis takes for no integer.
---@param number number
---@return string
local function whole(number)
  return string.format('%d', number)
end

-- Adds to a sorted set whose scores are times of expiry.
---@param key string
---@param member string
---@param life number
local function keep(key, member, life)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', whole(now))
  redis.call('ZADD', key, whole(now + life), member)
  redis.call('PEXPIRE', key, whole(life))
end

