ALTER TABLE leases ADD user_id text COLLATE "C";

-- Gives a new run its lease, or a place in the queue where `token` is null. The last eighth of an app's runs is kept
-- for those of its users who have fewer than that.
CREATE OR REPLACE FUNCTION admit_run(
    run text, actor text, token text, seconds float8, max_per_caller integer, max_queued integer
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE person text; of_caller integer; of_user integer; kept integer := max_per_caller / 8;
BEGIN
    SELECT user_id INTO person FROM runs WHERE name = admit_run.run COLLATE "C";
    PERFORM pg_advisory_xact_lock(hashtextextended('admit ' || actor, 0));
    SELECT count(*), count(*) FILTER (WHERE user_id = person COLLATE "C") INTO of_caller, of_user
    FROM leases l WHERE l.actor = admit_run.actor COLLATE "C";
    IF of_caller >= max_per_caller THEN
        RAISE SQLSTATE 'LS002' USING MESSAGE = format(
            'You have %s runs open, which is the most for one caller. Let some end, or cancel some.', max_per_caller);
    ELSIF of_caller >= max_per_caller - kept AND of_user >= kept THEN
        RAISE SQLSTATE 'LS002' USING MESSAGE = format(
            'This user has %s runs open, and the rest are kept for your other users. Let some end.', of_user);
    END IF;
    IF token IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('queue', 0));
        IF (SELECT count(*) FROM leases l WHERE l.token IS NULL AND l.expires <= clock_timestamp()) >= max_queued THEN
            RAISE SQLSTATE 'LS002' USING MESSAGE = 'The service is full, and so is its queue. Try again shortly.';
        END IF;
    END IF;
    INSERT INTO leases (run, actor, token, expires, user_id)
    VALUES (run, actor, token, now() + make_interval(secs => seconds), person);
END $$;
