PRAGMA application_id = 1214603620;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE notes (user TEXT, number INTEGER, text TEXT, encoder TEXT, vector BLOB);
INSERT INTO "notes" VALUES('ann',0,'User: I lost my job.','',NULL);
INSERT INTO "notes" VALUES('ann',2,'User: I sleep badly.','',NULL);
CREATE TABLE turns (user TEXT, number INTEGER, role TEXT, message TEXT, PRIMARY KEY (user, number));
INSERT INTO "turns" VALUES('ann',0,'user','{"role":"user","content":"I lost my job."}');
INSERT INTO "turns" VALUES('ann',1,'assistant','{"role":"assistant","content":"Said 0ec3051c.","memory":{"agenda":"Learn what troubles the user, comfort them, then find a next step together."},"analysis":"analysis b1ff9d16","local_goal":"local_goal b1ff9d16","plan":{"acts":[{"act":"conversation_management","parameters":{"content":"content parameters acts 7d541115"}}]}}');
INSERT INTO "turns" VALUES('ann',2,'user','{"role":"user","content":"I sleep badly."}');
INSERT INTO "turns" VALUES('ann',3,'assistant','{"role":"assistant","content":"Said d9c9b9c7.","memory":{"profile":"profile 8a536a4f","agenda":"agenda 8a536a4f","queries":["queries 18f9e4d7"],"notes":["User: I lost my job."],"recalled":"recalled f0a58224"},"analysis":"analysis e111c67a","local_goal":"local_goal e111c67a","plan":{"acts":[{"act":"conversation_management","parameters":{"content":"content parameters acts dda4cb12"}}]}}');
CREATE TABLE updates (
    user TEXT, number INTEGER, state TEXT, profile TEXT, agenda TEXT, PRIMARY KEY (user, number));
INSERT INTO "updates" VALUES('ann',1,'{"event":"event 8a536a4f","emotion":"emotion 8a536a4f","intensity":2}','profile 8a536a4f','agenda 8a536a4f');
INSERT INTO "updates" VALUES('ann',3,'{"event":"event b2033e07","emotion":"emotion b2033e07","intensity":2}','profile b2033e07','agenda b2033e07');
CREATE INDEX notes_by_user ON notes (user);
COMMIT;
