-- Every change to a job in Redis. One call is one transaction.
--
-- Keys, after the prefix KEYS[1]:
--   job          hash    id, format, counts, and has:KEY for each key that must stay
--   seen         set     keys of requests and items
--   slots        zset    a slot's best rank .. slot, in byte order
--   heads        hash    slot -> best rank
--   queue:SLOT   zset    records, in byte order
--   held:WORKER  hash    id -> slot and record
--   failed       hash    id -> reason, slot and record
--   workers      zset    worker, by deadline
--   heartbeats   zset    worker, by when it was last heard
--   receipts     hash    worker -> the number of its last batch, and the reply
--   suspects     hash    worker -> id
--   seats        hash    slot -> claims of all workers
--   seats:WORKER hash    slot -> claims
--   items        list
--   values       hash    name -> data
--   versions     zset    name, by version
--   notes        hash    name -> data
-- A record is: rank (16 bytes), id (8), replayed (1), crashes (1), data.

local prefix = KEYS[1]
local cursor = 0

local function text()
    cursor = cursor + 1
    return ARGV[cursor]
end

local function number()
    return tonumber(text())
end

local function numbers_by_name()
    local found = {}
    for _ = 1, number() do
        local name = text()
        found[name] = number()
    end
    return found
end

local function call(command, key, ...)
    return redis.call(command, prefix .. key, ...)
end

local function count(name, change)
    return call('HINCRBY', 'job', name, change)
end

local function pack(head, rest)
    return struct.pack('>I4', #head) .. head .. rest
end

local function unpack_pair(packed)
    local size = struct.unpack('>I4', packed)
    return packed:sub(5, 4 + size), packed:sub(5 + size)
end

local SUSPECT_AT, WHOLE_SLOT = number(), number()
local KEPT = {'seen', 'items', 'values', 'versions'} -- Once there, these never become empty.
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local touched = {} -- Slots whose best request may have changed.

local function update_heads()
    for slot in pairs(touched) do
        local old = call('HGET', 'heads', slot)
        local best = call('ZRANGE', 'queue:' .. slot, 0, 0)[1]
        local new = best and best:sub(1, 16) or false
        if old ~= new then
            if old then call('ZREM', 'slots', old .. slot) end
            if new then
                call('ZADD', 'slots', 0, new .. slot)
                call('HSET', 'heads', slot, new)
            else
                call('HDEL', 'heads', slot)
            end
        end
    end
    touched = {}
end

local function requeue(held, crashes_after)
    local slot, record = unpack_pair(held)
    local crashes = math.min(crashes_after(record:byte(26)), 255)
    call('ZADD', 'queue:' .. slot, 0, record:sub(1, 24) .. string.char(1, crashes) .. record:sub(27))
    touched[slot] = true
    count('queued', 1)
end

local function unchanged(crashes)
    return crashes
end

local function add_claims(worker, slot, change)
    for _, key in ipairs({'seats', 'seats:' .. worker}) do
        if call('HINCRBY', key, slot, change) == 0 then call('HDEL', key, slot) end
    end
end

local function set_claims(worker, claims)
    local old, before = call('HGETALL', 'seats:' .. worker), {}
    for i = 1, #old, 2 do
        before[old[i]] = tonumber(old[i + 1])
        if not claims[old[i]] then add_claims(worker, old[i], -before[old[i]]) end
    end
    for slot, held in pairs(claims) do
        if held ~= (before[slot] or 0) then add_claims(worker, slot, held - (before[slot] or 0)) end
    end
end

local function evict(worker, crashed, linger)
    local suspect = call('HGET', 'suspects', worker)
    call('HDEL', 'suspects', worker) -- First, so that a full server lets a worker leave.
    call('ZREM', 'heartbeats', worker)
    local held = call('HGETALL', 'held:' .. worker)
    for i = 1, #held, 2 do
        requeue(held[i + 1], function(crashes)
            local blamed = crashed and (crashes < SUSPECT_AT or held[i] == suspect)
            return blamed and crashes + 1 or crashes
        end)
    end
    call('DEL', 'held:' .. worker)
    if linger > 0 then
        call('ZADD', 'workers', 'XX', now + linger, worker)
    else
        set_claims(worker, {})
        call('ZREM', 'workers', worker)
    end
end

-- Return a bit for each key that is in the seen set. If none is, add the first `added` of them.
local function mark_seen(keys, added)
    local seen = 0
    for at = 1, #keys, 16 do
        seen = seen + call('SISMEMBER', 'seen', keys:sub(at, at + 15)) * 2 ^ ((at - 1) / 16)
    end
    if seen == 0 then
        for at = 1, 16 * added, 16 do call('SADD', 'seen', keys:sub(at, at + 15)) end
    end
    return seen
end

local function add_entries()
    local refused, first_id = {}, count('last_id', 0)
    local id = first_id
    for index = 0, number() - 1 do
        local data, keys, added, slot, rank = text(), text(), number(), text(), text()
        local seen = mark_seen(keys, added)
        if seen > 0 then
            refused[#refused + 1] = {index, seen}
        elseif rank == '' then
            call('RPUSH', 'items', data)
        else
            id = id + 1
            call('ZADD', 'queue:' .. slot, 0, rank .. struct.pack('>I8BB', id, 0, 0) .. data)
            touched[slot] = true
        end
    end
    count('last_id', id - first_id)
    count('queued', id - first_id)
    return refused
end

local function end_leases(worker)
    local key, done = 'held:' .. worker, 0
    for _ = 1, number() do done = done + call('HDEL', key, text()) end
    count('done', done)
    local replaced = number()
    if replaced > 0 then count('replaced', replaced) end
    for _ = 1, number() do
        local id, reason = text(), text()
        local held = call('HGET', key, id)
        if held then
            call('HDEL', key, id)
            call('HSET', 'failed', id, pack(reason, held))
        end
    end
    for _ = 1, number() do
        local id = text()
        local held = call('HGET', key, id)
        if held then
            call('HDEL', key, id)
            requeue(held, unchanged)
        end
    end
end

local function sync_values()
    local known, written = number(), number()
    local latest = count('version', 0)
    local version = written > 0 and count('version', 1) or latest
    for _ = 1, written do
        local name = text()
        call('HSET', 'values', name, text())
        call('ZADD', 'versions', version, name)
    end
    local newer = {}
    for i, name in ipairs(call('ZRANGEBYSCORE', 'versions', known + 1, latest)) do
        newer[i] = {name, call('HGET', 'values', name)}
    end
    return newer, version
end

local function put_notes()
    for _ = 1, number() do
        local name, data = text(), text()
        if data == '' then call('HDEL', 'notes', name) else call('HSET', 'notes', name, data) end
    end
end

local function unclaimed(worker, slot, limit)
    local own = tonumber(call('HGET', 'seats:' .. worker, slot) or 0)
    local all = tonumber(call('HGET', 'seats', slot) or 0)
    if own >= WHOLE_SLOT then return all == own and limit or 0 end
    return math.min(math.ceil(limit / call('ZCARD', 'workers')) - own, limit - all)
end

-- The slots to lease from, and the most that each may give.
local function choose_slots(worker, query)
    local found, page, wanted = {}, 0, math.min(query.total, query.slots)
    while #found < wanted do
        local slots = call('ZRANGE', 'slots', page, page + 99)
        if #slots == 0 then break end
        page = page + 100
        for _, member in ipairs(slots) do
            local slot = member:sub(17)
            local most = query.overrides[slot] or query.per_slot
            if most > 0 and query.limit > 0 then
                most = math.min(most, unclaimed(worker, slot, query.limits[slot] or query.limit))
            end
            if most > 0 then found[#found + 1] = {slot = slot, most = most} end
            if #found == wanted then break end
        end
    end
    return found
end

local function lease(worker)
    local query, leased = {}, {}
    query.total, query.per_slot, query.overrides = number(), number(), numbers_by_name()
    query.slots, query.limit, query.limits = number(), number(), numbers_by_name()
    local chosen = choose_slots(worker, query)
    for index, choice in ipairs(chosen) do
        local slot, share = choice.slot, math.ceil((query.total - #leased) / (#chosen - index + 1))
        local popped = call('ZPOPMIN', 'queue:' .. slot, math.min(choice.most, share))
        if #popped == 0 then return nil end
        for i = 1, #popped, 2 do
            local id = struct.unpack('>I8', popped[i], 17)
            call('HSET', 'held:' .. worker, string.format('%d', id), pack(slot, popped[i]))
            leased[#leased + 1] = popped[i]
        end
        touched[slot] = true
        if query.limit > 0 then
            local is_vacant = call('HEXISTS', 'seats', slot) == 0
            add_claims(worker, slot, is_vacant and WHOLE_SLOT or #popped / 2)
        end
    end
    return leased
end

local function gone(what)
    return redis.error_reply('GONE ' .. what)
end

-- What the counts speak of and no key holds any longer, if anything.
local function missing()
    local job = call('HMGET', 'job', 'last_id', 'queued', 'done')
    local queued = tonumber(job[2])
    local leased = job[1] - queued - job[3] - call('HLEN', 'failed')
    for _, worker in ipairs(call('ZRANGE', 'workers', 0, -1)) do
        leased = leased - call('HLEN', 'held:' .. worker)
    end
    if leased ~= 0 then return 'some requests' end
    local slots = call('ZCARD', 'slots')
    if slots ~= call('HLEN', 'heads') or (slots == 0) ~= (queued == 0) then return 'the queue' end
    for _, key in ipairs(KEPT) do
        if call('EXISTS', key) < call('HEXISTS', 'job', 'has:' .. key) then
            return 'the key ' .. key
        end
    end
end

local function renew(worker, deadline)
    -- One that is overdue and still here shows that nobody could reach the server. So the others
    -- get their time anew as well.
    if tonumber(call('ZSCORE', 'workers', worker) or now) < now then
        for _, other in ipairs(call('ZRANGEBYSCORE', 'workers', '-inf', now)) do
            call('ZADD', 'workers', deadline, other)
        end
    end
    call('ZADD', 'workers', 'XX', deadline, worker)
end

local actions = {}

function actions.join()
    local deadline, worker = now + number(), text()
    call('ZADD', 'workers', deadline, worker)
    call('ZADD', 'heartbeats', now, worker)
end

function actions.renew()
    local deadline, worker = now + number(), text()
    renew(worker, deadline)
    call('ZADD', 'heartbeats', 'XX', now, worker)
end

function actions.leave()
    local worker, crashed = text(), number() == 1
    evict(worker, crashed, number())
    if not crashed then call('HDEL', 'receipts', worker) end -- Else it may yet come back.
end

function actions.exchange()
    local deadline, worker, serial = now + number(), text(), number()
    local last, last_reply = unpack_pair(call('HGET', 'receipts', worker) or pack('0', ''))
    if serial == tonumber(last) then return cmsgpack.unpack(last_reply) end
    if serial ~= last + 1 then return redis.error_reply('BEHIND worker') end
    local lost = missing()
    if lost then return gone(lost) end
    if not call('ZSCORE', 'workers', worker) then return redis.error_reply('EXPIRED lease') end
    -- A full server refuses a script only at its first write, and only if that one adds data.
    renew(worker, deadline)
    call('HSET', 'suspects', worker, text())
    for _, dead in ipairs(call('ZRANGEBYSCORE', 'workers', '-inf', now)) do evict(dead, true, 0) end
    local refused = add_entries()
    end_leases(worker)
    local values, version = sync_values()
    put_notes()
    set_claims(worker, numbers_by_name())
    update_heads()
    local leased = lease(worker)
    if not leased then return gone('the queue') end
    local queued, last_id = count('queued', 0 - #leased), count('last_id', 0)
    local unfinished = last_id - count('done', 0) - call('HLEN', 'failed')
    for _, key in ipairs(KEPT) do
        if call('EXISTS', key) == 1 then call('HSETNX', 'job', 'has:' .. key, 1) end
    end
    local reply = {refused, leased, values, version, queued, unfinished, last_id}
    call('HSET', 'receipts', worker, pack(string.format('%d', serial), cmsgpack.pack(reply)))
    return reply
end

function actions.status()
    local counts = call('HMGET', 'job', 'last_id', 'queued', 'done', 'replaced')
    local queued, done, failed = tonumber(counts[2]), tonumber(counts[3]), call('HLEN', 'failed')
    local workers = call('ZCOUNT', 'workers', now, '+inf')
    local leased, pages = counts[1] - queued - done - failed, done - (counts[4] or 0)
    return {queued, leased, pages, failed, call('LLEN', 'items'), workers}
end

function actions.live()
    return call('ZRANGEBYSCORE', 'heartbeats', now - number(), '+inf')
end

actions.add = add_entries

function actions.write_notes()
    for _ = 1, number() do
        local name, expected = text(), text()
        if (call('HGET', 'notes', name) or '') ~= expected then return 0 end
    end
    put_notes()
    return 1
end

function actions.retry()
    local retried = 0
    for _ = 1, number() do
        local id = text()
        local failure = call('HGET', 'failed', id)
        if failure then
            requeue(select(2, unpack_pair(failure)), function() return 0 end)
            retried = retried + call('HDEL', 'failed', id)
        end
    end
    return retried
end

local job_id, action = text(), text()
if action == 'create' then
    if call('EXISTS', 'job') == 1 then return end
    call('HSET', 'job', 'id', job_id, 'format', text(), 'last_id', 0, 'queued', 0, 'done', 0)
    return
end
if call('HGET', 'job', 'id') ~= job_id then return gone('the record') end
local result = actions[action]()
update_heads()
return result
