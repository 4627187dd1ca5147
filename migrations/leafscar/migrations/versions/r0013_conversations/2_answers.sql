-- Each answer's latest rating, and its standing assessment. Answer 0 is a run that had none.
CREATE TABLE ratings (run text COLLATE "C", answer integer, rating integer NOT NULL, PRIMARY KEY (run, answer));
CREATE TABLE assessments (run text COLLATE "C", answer integer, is_right boolean NOT NULL, PRIMARY KEY (run, answer));
CREATE TABLE drawn_answers (run text COLLATE "C", answer integer, PRIMARY KEY (run, answer));

GRANT SELECT, INSERT, UPDATE, DELETE ON ratings, assessments, drawn_answers TO leafscar_serve;
